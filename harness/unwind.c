/* Lets libgcc unwind through the copies, for C++ exceptions and our own backtraces, and remembers
 * where each exception was first thrown.
 *
 * A copy has no unwind tables. We hand out the original's, with the function's start moved so
 * that the copy's address lies as far into it as the original instruction does. A landing pad is
 * then computed from that moved start, so it is moved back and taken to its copy. */
#include <dlfcn.h>

#include "runtime.h"

/* Frames in the C library and the sanitizer are walked but not recorded. */
enum { MAX_STEPS = 4 * MAX_FRAMES, REMEMBERED_THROWS = 8 };
enum { CONTINUE_UNWINDING = 0, END_OF_STACK = 5 };

struct bases {
  uintptr_t text, data, function;
};

/* The header of an exception, by the Itanium C++ ABI. The thrown object follows it. */
struct exception {
  uint64_t class, cleanup, unwinder[2];
};

#define INDEX(name) INDEX_##name,
enum { UNWINDER_FUNCTIONS(INDEX) UNWINDER_COUNT };
PERSISTENT static void *real[UNWINDER_COUNT];
#define REAL(type, name, ...) ((type(*)(__VA_ARGS__))real[INDEX_##name])

/* Other libraries' constructors may throw before ours has run. */
void unwind_prepare(void) {
  if (real[UNWINDER_COUNT - 1]) return;
#define RESOLVE(name) real[INDEX_##name] = dlsym(RTLD_NEXT, "_Unwind_" #name);
  UNWINDER_FUNCTIONS(RESOLVE)
}

static uintptr_t distance_from_original(uintptr_t pc) {
  struct origin origin;
  return image_origin(pc, &origin) ? pc - origin.address : 0;
}

/* Returns an address inside the current instruction of a frame. A return address may belong to the
 * next line, or the next function. */
static uintptr_t instruction_of(void *context) {
  int is_exact = 0;
  const uintptr_t pc = REAL(uintptr_t, GetIPInfo, void *, int *)(context, &is_exact);
  return pc - !is_exact;
}

static void *find_fde(void *pc, void *bases) {
  unwind_prepare();
  uintptr_t distance = distance_from_original((uintptr_t)pc);
  void *entry = REAL(void *, Find_FDE, void *, void *)((char *)pc - distance, bases);
  if (entry) ((struct bases *)bases)->function += distance;
  return entry;
}

static void set_ip(void *context, uintptr_t ip) {
  unwind_prepare();
  const uintptr_t pad = ip - distance_from_original(instruction_of(context));
  REAL(void, SetIP, void *, uintptr_t)(context, image_copy_of(pad));
}

struct walk {
  uint64_t *frames, *count, found, capacity, wanted, steps;
};

static int on_frame(void *context, void *state) {
  struct walk *walk = state;
  struct origin origin;
  if (image_origin(instruction_of(context), &origin)) {
    /* The count is kept up to date, since unwinding a smashed stack may fault. */
    walk->frames[walk->found++] = origin.frame;
    *walk->count = walk->found;
    walk->wanted -= origin.in_copy;
  }
  const bool more = walk->wanted && walk->found < walk->capacity && ++walk->steps < MAX_STEPS;
  return more ? CONTINUE_UNWINDING : END_OF_STACK;
}

void unwind_stack(uint64_t *frames, uint64_t *count, uint64_t capacity, uint64_t wanted) {
  struct walk walk = {.frames = frames, .count = count, .capacity = capacity, .wanted = wanted};
  REAL(int, Backtrace, void *, void *)((void *)on_frame, &walk);
}

static struct throw_site {
  const struct exception *exception;
  uint64_t count, frames[MAX_THROWN_FRAMES];
} throws[REMEMBERED_THROWS];
static unsigned next_throw, latest_throw;

/* Returns whether std::rethrow_exception has made this header, for an object that has its own. */
static bool is_dependent(const struct exception *raised) { return (raised->class & 0xff) == 1; }

/* Returns whether `raised` is `first`, or depends on it. A dependent exception has a pointer to the
 * first one's object among the fields before its header. */
static bool continues(const struct exception *raised, const struct exception *first) {
  enum { FIELDS_BEFORE = 12 };
  if (!is_dependent(raised)) return raised == first;
  for (int field = 1; first && field <= FIELDS_BEFORE; field++)
    if (((const void *const *)raised)[-field] == first + 1) return true;
  return false;
}

/* Returns the slot of an exception, or REMEMBERED_THROWS if it has none. */
static unsigned slot_of(const struct exception *raised) {
  unsigned slot = 0;
  while (slot < REMEMBERED_THROWS && !continues(raised, throws[slot].exception)) slot++;
  return slot;
}

static void remember_throw(const struct exception *raised) {
  /* The unwinder's fields are blank until it has found a handler for the exception. */
  const bool is_new = !is_dependent(raised) && !raised->unwinder[1];
  unsigned slot = slot_of(raised);
  const bool is_known = slot < REMEMBERED_THROWS;
  if (!is_known) slot = next_throw++ % REMEMBERED_THROWS;
  latest_throw = slot;
  if (is_known && !is_new) return;
  struct throw_site *site = &throws[slot];
  site->exception = raised, site->count = 0;
  unwind_stack(site->frames, &site->count, MAX_THROWN_FRAMES, settings.depth + HANDLER_FRAMES);
}

static int raise_exception(struct exception *raised) {
  unwind_prepare();
  remember_throw(raised);
  return REAL(int, RaiseException, void *)(raised);
}

/* A destructor that has just run may have thrown and caught an exception of its own. */
static void resume(struct exception *raised) {
  unwind_prepare();
  const unsigned slot = slot_of(raised);
  if (slot < REMEMBERED_THROWS) latest_throw = slot;
  REAL(void, Resume, void *)(raised);
}

void unwind_report_throw(void) {
  const struct throw_site *site = &throws[latest_throw % REMEMBERED_THROWS];
  control->thrown_count = site->count;
  memcpy(control->thrown_frames, site->frames, sizeof site->frames);
}

void unwind_fill_hooks(void **hooks) {
  memcpy(hooks, real, sizeof real);
  hooks[INDEX_Find_FDE] = (void *)find_fde;
  hooks[INDEX_SetIP] = (void *)set_ip;
  hooks[INDEX_RaiseException] = (void *)raise_exception;
  hooks[INDEX_Resume] = (void *)resume;
}

EXPORTED void *_Unwind_Find_FDE(void *pc, void *bases) { return find_fde(pc, bases); }

EXPORTED void _Unwind_SetIP(void *context, uintptr_t ip) { set_ip(context, ip); }

EXPORTED int _Unwind_RaiseException(void *raised) { return raise_exception(raised); }

EXPORTED void _Unwind_Resume(void *raised) { resume(raised); }
