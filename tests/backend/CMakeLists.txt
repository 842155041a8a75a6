tenon_test(backend tenon_engine)
