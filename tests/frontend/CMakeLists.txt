find_package(rapidcheck REQUIRED)
tenon_test(frontend tenon_frontend rapidcheck)
