tenon_library(plan PUBLIC tenon_backend tenon_models)
