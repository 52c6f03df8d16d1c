#include "text/byte_level.h"

#include "text/unicode.h"

/* Visible Latin-1 characters stand for themselves, and those from U+0100 on for the other bytes in order. */
static const struct {
  int32_t first, last, first_byte;
} runs[] = {{'!', '~', '!'},    {0x100, BD_SPELT_SPACE, 0}, {0xa1, 0xac, 0xa1},
            {0xae, 0xff, 0xae}, {0x121, 0x142, 0x7f},       {0x143, 0x143, 0xad}};

int64_t bd_unspell_bytes(bd_text spelling, char *bytes) {
  int64_t count = 0;
  for (const char *at = spelling.data; at < spelling.data + spelling.size;) {
    const int32_t code = bd_utf8_next(&at);
    size_t i = 0;
    while (code < runs[i].first || code > runs[i].last)
      if (++i == BD_COUNT(runs)) return -1;
    bytes[count++] = (char)(runs[i].first_byte + code - runs[i].first);
  }
  return count;
}
