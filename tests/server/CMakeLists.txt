tenon_test(server tenon_server)
