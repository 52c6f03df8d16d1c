file(GLOB builders CONFIGURE_DEPENDS ops_*.c)
add_library(bd_placement STATIC builder.c operation.c ${builders}
  attention_fusion.c deferred_norms.c element_order.c fixed_scales.c folding.c narrow_biases.c rewriter.c
  conversion.c describe.c executor.c fusion.c graph.c links.c memory.c planner.c program.c replay.c rules.c weights.c)
target_link_libraries(bd_placement PUBLIC bd_kernels)
