tenon_library(engine PUBLIC tenon_ranks)
