#include "launch/output/earlier.h"

#include <fcntl.h>
#include <unistd.h>

#include "launch/output/folder.h"
#include "launch/output/journal.h"

bd_text bd_identity_of_journal(bd_arena *arena, const char *path) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return (bd_text){0};
  bd_journal journal;
  bd_journal_entry first;
  bd_text line, kept = {0};
  if (bd_journal_open(&journal, descriptor, path, &line) == BD_OK && line.size &&
      bd_arena_printf(arena, &kept.data, "%.*s", (int)line.size, line.data) == BD_OK &&
      bd_journal_next(&journal, &first))
    kept.size = line.size;
  bd_journal_close(&journal);
  close(descriptor);
  return kept;
}

bd_text bd_earlier_identity(bd_arena *arena, const bd_output *output) {
  bd_path path;
  bd_text text;
  if (output->kind == BD_TO_FILE && bd_path_printf(path, "%s.partial/journal", output->path) == BD_OK)
    return bd_identity_of_journal(arena, path);
  if (output->kind == BD_TO_FOLDER && bd_path_printf(path, "%s/" BD_FOLDER_IDENTITY, output->path) == BD_OK &&
      bd_file_read(arena, path, &text) == BD_OK)
    return text;
  return (bd_text){0};
}
