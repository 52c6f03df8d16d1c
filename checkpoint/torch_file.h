/* What torch.save writes for a dictionary of tensors: a pickle that describes each as a view of a storage, and the
 * storages' bytes. Since PyTorch 1.6 they are the entries of a zip archive; before, they followed one another. */
#pragma once

#include "checkpoint/tensor_file.h"

bd_status bd_torch_file_list(bd_arena *arena, bd_tensor_file *file);
