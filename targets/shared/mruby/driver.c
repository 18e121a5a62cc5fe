#include "input.h"
#include "mruby.h"
#include "mruby/compile.h"

/* Runs a Ruby script. This mruby has no IO, File, Dir, Process or Socket gem. */
int main(int argc, char **argv) {
  size_t n;
  char *src = read_input(argc, argv, &n);
  mrb_state *mrb = mrb_open();
  mrb_load_nstring(mrb, src, (int)n);
  if (mrb->exc) mrb_print_error(mrb);
  mrb_close(mrb);
  free(src);
  return 0;
}
