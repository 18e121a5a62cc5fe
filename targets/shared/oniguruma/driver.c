#include "input.h"
#include "oniguruma.h"

/* Input: one byte choosing the encoding, one byte 'i' (ignore case) or anything else,
   the pattern, a newline, the subject. Pattern and subject get heap blocks of their exact size. */
static UChar *copy(const char *p, size_t n) { return memcpy(malloc(n), p, n); }

int main(int argc, char **argv) {
  size_t n, np, ns;
  char *in = read_input(argc, argv, &n), *nl;
  UChar *pat, *sub;
  OnigEncoding enc;
  OnigErrorInfo info;
  regex_t *re;
  if (n < 3 || !(nl = memchr(in + 2, '\n', n - 2))) { free(in); return 0; }
  enc = in[0] == 'u' ? ONIG_ENCODING_UTF8 : in[0] == 'g' ? ONIG_ENCODING_GB18030
      : in[0] == 'k' ? ONIG_ENCODING_EUC_KR : in[0] == 'l' ? ONIG_ENCODING_ISO_8859_1
      : ONIG_ENCODING_ASCII;
  np = nl - (in + 2);
  ns = in + n - (nl + 1);
  pat = copy(in + 2, np);
  sub = copy(nl + 1, ns);
  onig_initialize(&enc, 1);
  if (onig_new(&re, pat, pat + np, in[1] == 'i' ? ONIG_OPTION_IGNORECASE : ONIG_OPTION_NONE,
               enc, ONIG_SYNTAX_DEFAULT, &info) == ONIG_NORMAL) {
    OnigRegion *region = onig_region_new();
    if (onigenc_is_valid_mbc_string(enc, sub, sub + ns))
      onig_search(re, sub, sub + ns, sub, sub + ns, region, ONIG_OPTION_NONE);
    onig_region_free(region, 1);
    onig_free(re);
  }
  onig_end();
  free(pat);
  free(sub);
  free(in);
  return 0;
}
