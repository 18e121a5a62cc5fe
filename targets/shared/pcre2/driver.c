#include "input.h"

#include "pcre2.h"

static PCRE2_UCHAR *copy(const char *p, size_t n) { return memcpy(malloc(n), p, n); }

/* Input: one byte, 'd' for the DFA matcher or anything else for the usual one; the pattern;
   a newline; the subject. Pattern and subject get heap blocks of their exact size. */
int main(int argc, char **argv) {
  size_t n;
  char *in = read_input(argc, argv, &n);
  char *newline = n > 1 ? memchr(in + 1, '\n', n - 1) : NULL;
  if (newline) {
    size_t pattern_size = newline - (in + 1), subject_size = in + n - (newline + 1);
    PCRE2_UCHAR *pattern = copy(in + 1, pattern_size), *subject = copy(newline + 1, subject_size);
    int error, workspace[1000];
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile(pattern, pattern_size, 0, &error, &offset, NULL);
    if (code) {
      pcre2_match_data *match = pcre2_match_data_create(16, NULL);
      if (in[0] == 'd')
        pcre2_dfa_match(code, subject, subject_size, 0, 0, match, NULL, workspace, 1000);
      else
        pcre2_match(code, subject, subject_size, 0, 0, match, NULL);
      pcre2_match_data_free(match);
      pcre2_code_free(code);
    }
    free(pattern);
    free(subject);
  }
  free(in);
  return 0;
}
