find_package(rapidcheck REQUIRED)
tenon_test(engine tenon_engine rapidcheck)
