/* Finds the loop that a run does not leave, once the run has spent its rounds.
 *
 * That is the outermost one that is still going round: of all the starts of a round that are passed
 * within a window, the one with the highest stack pointer, and then the lowest address. In the next
 * window the run is stopped there. If it does not come back, the search starts again. */
#include "runtime.h"

enum { SEARCHES = 3, TRAP_SIZE = 2, RENEWAL_FACTOR = 16 };

static struct start {
  uintptr_t stack, probe;
} outermost;
static bool is_trapping;

/* Called by the probe at the start of a round, which traps if `rounds_left` is then 0. */
INTEGER_ONLY __attribute__((no_caller_saved_registers, force_align_arg_pointer))
void rounds_on_overdraft(void) {
  const struct start here = {(uintptr_t)__builtin_dwarf_cfa(), (uintptr_t)__builtin_return_address(0)};
  const uint64_t passed = ~probe_data->rounds_left, window = control->window + 1;
  const uint64_t phase = passed / window;
  if (phase % 2 == 0 && phase < 2 * SEARCHES) {
    const bool is_outer = here.stack > outermost.stack ||
                          (here.stack == outermost.stack && here.probe < outermost.probe);
    if (is_outer || passed % window == 0) outermost = here;
  } else if (phase >= 2 * SEARCHES || (here.stack == outermost.stack && here.probe == outermost.probe)) {
    probe_data->rounds_left = 0;
    is_trapping = true;
  }
}

/* Tells whether a SIGILL is that trap. A run that is in another loop than the wanted one is only
 * long, and goes on with more rounds. */
enum round_trap rounds_on_trap(ucontext_t *context) {
  greg_t *registers = context->uc_mcontext.gregs;
  struct origin origin;
  if (!is_trapping || !image_origin(registers[REG_RIP], &origin)) return TRAP_OTHER;
  is_trapping = false;
  if (!settings.wanted_loop || origin.frame == settings.wanted_loop) return TRAP_ENDS_RUN;
  probe_data->rounds_left = RENEWAL_FACTOR * control->window;
  registers[REG_RIP] += TRAP_SIZE;
  return TRAP_PASSED;
}

void rounds_reset(void) { is_trapping = false; }
