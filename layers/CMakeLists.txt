file(GLOB families CONFIGURE_DEPENDS families/*.c)
add_library(bd_layers STATIC batch.c custom.c embedding.c encoder.c heads.c positions.c sublayers.c ${families})
target_link_libraries(bd_layers PUBLIC bd_placement bd_checkpoint)
