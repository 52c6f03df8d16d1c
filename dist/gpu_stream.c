#include "dist/gpu_stream.h"

/* This is where the process takes the GPU. Its compute mode does not tell beforehand, since MPS shares such a GPU. */
bd_status bd_stream_open(bd_gpu_stream *stream) {
  cudaError_t error = cudaSetDevice(stream->gpu);
  if (error == cudaSuccess) error = cudaStreamCreateWithFlags(&stream->handle, cudaStreamNonBlocking);
  if (error != cudaErrorDevicesUnavailable) return bd_cuda_status(error, "start on the GPU");
  return bd_fail(BD_ERR_DEVICE,
                 "GPU %d is unavailable, as it is to a second process in exclusive-process mode: start one rank for "
                 "each GPU, and name free ones in CUDA_VISIBLE_DEVICES",
                 stream->gpu);
}

static void close_copies(const bd_copy_stream *copies) {
  if (copies->handover) cudaEventDestroy(copies->handover);
  if (copies->handle) cudaStreamDestroy(copies->handle);
}

void bd_stream_close(bd_gpu_stream *stream) {
  close_copies(&stream->uploads);
  close_copies(&stream->downloads);
  for (int lane = 0; lane < BD_LANES; lane++)
    if (stream->side.finished[lane]) cudaEventDestroy(stream->side.finished[lane]);
  if (stream->side.may_start) cudaEventDestroy(stream->side.may_start);
  if (stream->side.handle) cudaStreamDestroy(stream->side.handle);
  if (stream->handle) cudaStreamDestroy(stream->handle);
}

bd_status bd_make_event(cudaEvent_t *event) {
  return *event ? BD_OK : bd_cuda_status(cudaEventCreateWithFlags(event, cudaEventDisableTiming), "create an event");
}

static bd_status open_beside(cudaStream_t *handle, cudaEvent_t *event, bool goes_first) {
  BD_CHECK(bd_make_event(event));
  int least, greatest;
  BD_CHECK(bd_cuda_status(cudaDeviceGetStreamPriorityRange(&least, &greatest), "list the priorities of streams"));
  return bd_cuda_status(cudaStreamCreateWithPriority(handle, cudaStreamNonBlocking, goes_first ? greatest : least),
                        "create a stream");
}

bd_status bd_stream_open_copies(bd_gpu_stream *stream) {
  BD_CHECK(open_beside(&stream->uploads.handle, &stream->uploads.handover, false));
  return open_beside(&stream->downloads.handle, &stream->downloads.handover, false);
}

/* A wait is for the event's latest record at the time of the call, so one event serves every time. */
bd_status bd_order_streams(cudaStream_t first, cudaEvent_t event, cudaStream_t waiting) {
  BD_CHECK(bd_cuda_status(cudaEventRecord(event, first), "mark a place in a stream"));
  return bd_cuda_status(cudaStreamWaitEvent(waiting, event, 0), "order two streams");
}

/* A collective holds up every rank, so its blocks go first. */
static bd_status open_side(bd_gpu_stream *stream) {
  for (int lane = 0; lane < BD_LANES; lane++) BD_CHECK(bd_make_event(&stream->side.finished[lane]));
  return open_beside(&stream->side.handle, &stream->side.may_start, true);
}

bd_status bd_stream_fork(bd_gpu_stream *stream) {
  if (!stream->side.handle) BD_CHECK(open_side(stream));
  return bd_order_streams(stream->handle, stream->side.may_start, stream->side.handle);
}
