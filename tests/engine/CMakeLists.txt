find_package(rapidcheck REQUIRED)
tenon_test(engine tenon_engine rapidcheck)
# So that a test can count the mappings that the engine makes.
target_link_options(engine_test PRIVATE LINKER:--wrap=mmap)
