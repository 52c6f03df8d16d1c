/* The safetensors format: eight bytes that give the size of a JSON header, the header, and the tensors' bytes. */
#pragma once

#include "checkpoint/tensor_file.h"

/* Checks that the tensors fill the file exactly. */
bd_status bd_safetensors_list(bd_arena *arena, bd_tensor_file *file);
