tenon_library(graph PUBLIC tenon_checkpoint)
