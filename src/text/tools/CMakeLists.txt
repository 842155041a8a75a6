tenon_library(tools PUBLIC tenon_base)
