tenon_library(sampling PUBLIC tenon_backend)
