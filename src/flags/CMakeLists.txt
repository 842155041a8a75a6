find_package(yaml-cpp REQUIRED)
tenon_library(flags PUBLIC tenon_hub tenon_plan PRIVATE tenon_tools ${YAML_CPP_LIBRARIES})
