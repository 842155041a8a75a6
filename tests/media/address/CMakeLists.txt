tenon_test(address tenon_media)
