tenon_probe(grammar_probe tenon_grammar)
target_include_directories(grammar_probe PRIVATE ${PROJECT_SOURCE_DIR}/tests)
