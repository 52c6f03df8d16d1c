/* Time by the card's clock. Two events take turns at being the last lap's end. */
#include "kernels/cuda/context.h"

bd_status bd_cuda_lap(bd_backend *backend, double *seconds) {
  bd_cuda *cuda = (bd_cuda *)backend;
  cudaEvent_t start = cuda->laps[0], end = cuda->laps[1];
  BD_CHECK(bd_use_gpu(&cuda->stream));
  if (!end) BD_CHECK(bd_cuda_status(cudaEventCreate(&end), "create an event"));
  cuda->laps[0] = end;
  cuda->laps[1] = start;
  BD_CHECK(bd_cuda_status(cudaEventRecord(end, cuda->stream.handle), "read the card's clock"));
  BD_CHECK(bd_event_wait(&cuda->stream, end));
  float milliseconds = 0;
  if (start) BD_CHECK(bd_cuda_status(cudaEventElapsedTime(&milliseconds, start, end), "read the card's clock"));
  *seconds = 1e-3 * milliseconds;
  return BD_OK;
}

void bd_cuda_free_stopwatch(bd_cuda *cuda) {
  for (size_t i = 0; i < BD_COUNT(cuda->laps); i++)
    if (cuda->laps[i]) cudaEventDestroy(cuda->laps[i]);
}
