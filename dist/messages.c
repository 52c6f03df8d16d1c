#include "dist/messages.h"

#include "base/clock.h"
#include "dist/mpi_group.h"

/* A piece that is not full ends the message. */
void bd_send(const bd_group *group, bd_address to, const void *data, size_t bytes) {
  for (size_t done = 0; done <= bytes; done += BD_PIECE_BYTES) {
    MPI_Request request;
    MPI_Isend((const char *)data + done, bd_min(bytes - done, BD_PIECE_BYTES), MPI_BYTE, to.rank, to.tag,
              bd_communicator(group), &request);
    bd_wait(&request);
  }
}

static bool probe(const bd_group *group, bd_address from, const atomic_bool *stop, MPI_Status *envelope) {
  for (const double since = bd_now();; bd_pause(since)) {
    int arrived;
    MPI_Iprobe(from.rank, from.tag, bd_communicator(group), &arrived, envelope);
    if (arrived || (stop && *stop)) return arrived;
  }
}

bool bd_await(const bd_group *group, const atomic_bool *stop, bd_address *from) {
  MPI_Status envelope;
  if (!probe(group, (bd_address){MPI_ANY_SOURCE, MPI_ANY_TAG}, stop, &envelope)) return false;
  *from = (bd_address){envelope.MPI_SOURCE, envelope.MPI_TAG};
  return true;
}

bd_status bd_receive(const bd_group *group, bd_address from, bd_buffer *into) {
  into->size = 0;
  for (int bytes = BD_PIECE_BYTES; bytes == BD_PIECE_BYTES; into->size += bytes) {
    MPI_Status envelope;
    probe(group, from, NULL, &envelope);
    MPI_Get_count(&envelope, MPI_BYTE, &bytes);
    void *piece = bd_buffer_reserve(into, bytes);
    if (!piece) return bd_buffer_status(into);
    MPI_Recv(piece, bytes, MPI_BYTE, from.rank, from.tag, bd_communicator(group), MPI_STATUS_IGNORE);
  }
  return BD_OK;
}
