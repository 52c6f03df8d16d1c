#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[BD_MESSAGE_BYTES];
static void (*notice_handler)(const char *line);

const char *bd_error(void) { return last_error; }

void bd_set_error(const char *format, ...) {
  char message[BD_MESSAGE_BYTES]; /* An argument may be last_error itself. */
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  memcpy(last_error, message, strlen(message) + 1);
}

void bd_notice(const char *format, ...) {
  if (!notice_handler) return;
  char line[BD_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  notice_handler(line);
}

void bd_on_notice(void (*handler)(const char *line)) { notice_handler = handler; }
