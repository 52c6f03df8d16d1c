add_library(bd_layers STATIC batch.c encoder.c heads.c models/bert.c)
target_link_libraries(bd_layers PUBLIC bd_placement)
