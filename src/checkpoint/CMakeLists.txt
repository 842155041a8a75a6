tenon_library(checkpoint PUBLIC tenon_base)
