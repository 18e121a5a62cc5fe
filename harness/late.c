/* Starts the server after the input has been read. src/engine/exec/probed/late finds the point and
 * the places that depend on the input; here they are checked, emptied, and filled in for each run.
 * */
#include <sys/uio.h>

#include "runtime.h"

enum { BREAKPOINT = 0xcc, HEAP_REDZONE = 0xfa, LONGEST_TRAILER = 64 };
#define PLACES(place) const struct place *place = settings.places; place < settings.places + settings.place_count; place++

static unsigned char original_byte;
static char seen[LATE_INPUT_SIZE];

static NORETURN void refuse(void) { fail("start after the input is read", -EINVAL); }

/* Reads memory without faulting, since the address may not be what it was in the traced run. */
static const char *peek(uintptr_t address, size_t size) {
  const struct iovec here = {seen, size}, there = {(void *)address, size};
  if (SYS(process_vm_readv, SYS(getpid, 0), &here, 1, &there, 1, 0) != (long)size) refuse();
  return seen;
}

static void *number_in(const struct place *place, ucontext_t *context) {
  static const int by_number[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                  REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  return place->kind == PLACE_WORD ? (void *)place->address : &context->uc_mcontext.gregs[by_number[place->address]];
}

/* Makes a heap block that had `from` bytes look to ASan as if it had `to`. */
static void resize(uintptr_t block, size_t from, size_t to) {
  signed char *shadow = SHADOW_OF(block);
  if (from > to) memset(shadow + to / 8, HEAP_REDZONE, (from + 7) / 8 - to / 8);
  memset(shadow, 0, to / 8);
  if (to % 8) shadow[to / 8] = to % 8;
}

/* Puts an input of `to` bytes wherever one of `from` bytes is. */
static void replace(ucontext_t *context, size_t from, size_t to) {
  for (PLACES(place)) {
    char trailer[LONGEST_TRAILER], *copy = (char *)place->address;
    uint64_t number = to + place->offset;
    if (place->kind <= PLACE_WORD) {
      memcpy(number_in(place, context), &number, place->size);
      continue;
    }
    memcpy(trailer, copy + from, place->size);
    memset(copy, 0, from + place->size);
    memcpy(copy, control->input, to);
    memcpy(copy + to, trailer, place->size);
    if (place->kind == PLACE_FITTED_COPY) resize(place->address, from + place->size, to + place->size);
  }
}

static bool holds_reference(const struct place *place, ucontext_t *context) {
  if (place->kind <= PLACE_WORD) {
    uint64_t number = 0;
    memcpy(&number, peek((uintptr_t)number_in(place, context), place->size), place->size);
    return number == settings.input_size + place->offset;
  }
  /* A string that starts before the copy must not run on into it. */
  if (place->kind == PLACE_UNCHECKED_COPY && *peek(place->address - 1, 1)) return false;
  const char *bytes = peek(place->address, settings.input_size);
  for (size_t i = 0; i < settings.input_size; i++)
    if (bytes[i] != (char)(i % 251 + 1)) return false;
  return true;
}

static void on_breakpoint(int signal, siginfo_t *info, void *state) {
  (void)signal, (void)info;
  ucontext_t *context = state;
  if (image_poke(settings.late_point, original_byte) != BREAKPOINT) refuse();
  context->uc_mcontext.gregs[REG_RIP]--;
  signals_handle(SIGTRAP, crash_on_signal);
  for (PLACES(place))
    if (!holds_reference(place, context)) refuse();
  replace(context, settings.input_size, 0);
  start_server(context);
}

void late_prepare(void) {
  original_byte = image_poke(settings.late_point, BREAKPOINT);
  signals_handle(SIGTRAP, on_breakpoint);
}

/* Checks that the buffers for the input hold only zeros. A shorter input leaves the rest of its
 * buffer as it was, and zeros are all that we can restore there. */
void late_on_open(void) {
  static bool checked;
  if (checked) return;
  checked = true;
  for (PLACES(place)) {
    if (place->kind != PLACE_UNCHECKED_COPY) continue;
    const char *bytes = peek(place->address, settings.input_size);
    for (size_t i = 0; i < settings.input_size; i++)
      if (bytes[i]) refuse();
  }
}

void late_fill(ucontext_t *context) {
  size_t size = control->input_size;
  replace(context, 0, size < settings.input_size ? size : settings.input_size);
}
