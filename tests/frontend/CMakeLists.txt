find_package(rapidcheck REQUIRED)
tenon_test(frontend tenon_frontend rapidcheck)
tenon_probe(media_prompt_probe tenon_frontend)
