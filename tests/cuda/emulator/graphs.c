/* A graph is the list of the calls that were captured, and a launch makes them again. So the streams' checks apply. */
#include <stdlib.h>

#include "base/buffer.h"
#include "tests/cuda/emulator/emulator.h"

typedef struct {
  stream_call *call;
  void *arguments;
} node;

struct CUgraph_st {
  cudaStream_t origin;
  bd_buffer nodes, holders;
  int references;
};

static cudaGraph_t capture;

void forbid_capture(void) { RULE(!capture, "nothing allocates, frees, waits or copies for the host during a capture"); }

bool captured(stream_call *call, const void *arguments, size_t bytes) {
  if (capture) bd_buffer_append(&capture->nodes, &(node){call, duplicate(arguments, bytes)}, sizeof(node));
  return capture;
}

int capture_holds(graph_count *count) {
  if (!capture) return 0;
  for (size_t i = 0; i < capture->holders.size / sizeof count; i++)
    if (((graph_count **)capture->holders.data)[i] == count) return count->ever;
  bd_buffer_append(&capture->holders, &count, sizeof count);
  count->alive++;
  return ++count->ever;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  forbid_capture();
  RULE(mode == cudaStreamCaptureModeThreadLocal, "a capture leaves other threads alone");
  capture = duplicate(&(struct CUgraph_st){stream, .references = 1}, sizeof *capture);
  join_capture(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
  RULE(capture && capture->origin == stream, "a capture ends on the stream where it began");
  RULE(!capture->nodes.failed && !capture->holders.failed, "the host has memory for a graph");
  *pGraph = capture;
  capture = NULL;
  emulated_note("capture");
  if (leave_capture(stream)) return cudaSuccess;
  cudaGraphDestroy(*pGraph);
  *pGraph = NULL;
  return cudaErrorStreamCaptureUnjoined;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags) {
  RULE(flags == cudaGraphInstantiateFlagUseNodePriority, "a graph keeps its streams' priorities");
  if (emulated_fault("full-graph-memory")) return cudaErrorMemoryAllocation;
  graph->references++;
  *pGraphExec = (cudaGraphExec_t)graph;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  cudaGraph_t graph = (cudaGraph_t)graphExec;
  forbid_capture();
  RULE(stream == graph->origin, "the emulator launches a graph on the stream that it came from");
  emulated_note("graph launch");
  if (goes_wrong(stream, "graph")) return cudaSuccess;
  const node *nodes = (node *)graph->nodes.data;
  for (size_t i = 0; i < graph->nodes.size / sizeof *nodes; i++) nodes[i].call(nodes[i].arguments);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  if (--graph->references) return cudaSuccess;
  for (size_t i = 0; i < graph->nodes.size / sizeof(node); i++) free(((node *)graph->nodes.data)[i].arguments);
  for (size_t i = 0; i < graph->holders.size / sizeof(graph_count *); i++)
    ((graph_count **)graph->holders.data)[i]->alive--;
  bd_buffer_free(&graph->nodes);
  bd_buffer_free(&graph->holders);
  free(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) { return cudaGraphDestroy((cudaGraph_t)graphExec); }
