include(${PROJECT_SOURCE_DIR}/cmake/xgrammar.cmake)
tenon_library(grammar PUBLIC tenon_tokenizer tenon_engine tenon_tools tenon_base PRIVATE xgrammar)
# For budget.cpp. Only calls within the program or module being linked are redirected.
target_link_options(tenon_grammar INTERFACE "LINKER:--wrap=_Znwm,--wrap=_ZdlPv,--wrap=_ZdlPvm,--undefined=__wrap__Znwm")
