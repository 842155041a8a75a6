tenon_library(models PUBLIC tenon_nn)
