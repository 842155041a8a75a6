tenon_library(comm PUBLIC tenon_base)
