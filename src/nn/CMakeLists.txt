tenon_library(nn PUBLIC tenon_graph)
