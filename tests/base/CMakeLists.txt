tenon_test(base tenon_base)
