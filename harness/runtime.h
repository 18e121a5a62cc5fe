/* The runtime that is preloaded into the program. It does only what must happen in there.
 *
 * It makes its own system calls and keeps its state in its own memory, so that it neither trips
 * a sanitizer's interceptors nor is undone by a snapshot. */
#pragma once
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "protocol.h"

#pragma GCC visibility push(hidden)

#define EXPORTED __attribute__((visibility("default")))
#define NORETURN __attribute__((noreturn))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PAGE 4096UL
#define USER_SPACE_END 0x7ffffffff000UL
#define PAGE_UP(n) (((uintptr_t)(n) + PAGE - 1) & -PAGE)
#define SIGNAL_BIT(signal) (1UL << ((signal) - 1))
/* The byte of AddressSanitizer's shadow memory that describes `address`. */
#define SHADOW_OF(address) ((signed char *)((address) >> 3) + 0x7fff8000)
/* Our own mappings lie out of the way. No overflow of the program's runs on into them there, and
 * its mappings have the same addresses under all kinds of probes. */
#define ASIDE(gigabyte) (0x7e0000000000UL + ((uintptr_t)(gigabyte) << 30))
enum aside { ASIDE_DATA = 0, ASIDE_CONTROL = 2, ASIDE_BASELINE = 3, ASIDE_PLAN = 4 };

/* Marks a variable that lasts from run to run. No snapshot undoes a wild write to our own
 * variables, so these are read-only in a process that restores itself. Each file's are padded to
 * whole pages. */
#define PERSISTENT __attribute__((section("persistent")))
__asm__(".pushsection persistent, \"aw\", @progbits\n.subsection 1\n.balign 4096\n.popsection");

/* The kernel's ucontext ends after 64 bits of signal mask. */
enum { CONTEXT_SIZE = offsetof(ucontext_t, uc_sigmask) + 8 };

struct range {
  uintptr_t start, end;
};

static inline bool range_contains(struct range outer, struct range inner) {
  return outer.start <= inner.start && inner.end <= outer.end;
}

static inline bool range_overlaps(struct range a, struct range b) {
  return a.start < b.end && b.start < a.end;
}

/* Returns the addresses of the runtime's own code and variables. */
static inline struct range runtime_image(void) {
  extern const char __ehdr_start[] __attribute__((visibility("hidden")));
  extern const char _end[] __attribute__((visibility("hidden")));
  return (struct range){(uintptr_t)__ehdr_start, (uintptr_t)_end};
}

/* A system call that was stopped before it ran. */
struct call {
  long number, arg[6];
  bool is_foreign; /* Made by `int 0x80`, which has other numbers and registers. */
};

/* sys.c. Only calls made between gate_start and gate_end escape interception. */
extern const char gate_start[], gate_end[];
long gate(long number, long a, long b, long c, long d, long e, long f);
void gate_sigreturn(void);
NORETURN void resume_context(ucontext_t *context);
NORETURN void call_on_stack(void (*function)(void), void *top);
#define SYS_(n, a, b, c, d, e, f, ...) \
  gate(n, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
/* Returns the kernel's result: -errno on failure. */
#define SYS(name, ...) SYS_(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
/* The last argument tells the filter of src/engine/exec/process/guard/calls.rs that the signal is the
 * runtime's own, which goes only to processes of this run and need not be checked. */
#define SEND_SIGNAL(process, signal) SYS(kill, process, signal, 0, 0, 0, MARK)
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
struct call stopped_call(const siginfo_t *info, const ucontext_t *context);
long perform(const struct call *call);
bool is_harmless(long number);
extern const short harmless_calls[];
extern const size_t harmless_count;

/* start.c */
extern struct control *control;
extern struct control settings; /* A copy that the program has had no chance to overwrite. */
extern struct probe_header *probe_data;
bool names_input(long folder, long path, int flags);
NORETURN void start_server(ucontext_t *context);

/* late.c */
void late_prepare(void);
void late_on_open(void);
void late_fill(ucontext_t *context);

/* image.c */
/* The instruction of the original program that an address stands for. */
struct origin {
  uintptr_t address; /* In the original code, at run time. */
  uint64_t frame;    /* As `control->frames` has it. */
  uint32_t lowered;
  bool in_copy;
};
void image_load_all(void);
bool image_on_loader_event(ucontext_t *context);
uintptr_t image_address(uint64_t frame);
void image_trap(uintptr_t address);
void image_replace(uintptr_t function, void *replacement);
bool image_origin(uintptr_t address, struct origin *origin);
uintptr_t image_copy_of(uintptr_t original);
unsigned char image_poke(uint64_t frame, unsigned char byte);

/* unwind.c */
void unwind_prepare(void);
void unwind_fill_hooks(void **hooks);
/* Writes the frames in the program's modules to `frames`, and counts them in `count`. It stops at
 * `capacity` frames, or once it has `wanted` of the user's code. */
void unwind_stack(uint64_t *frames, uint64_t *count, uint64_t capacity, uint64_t wanted);
void unwind_report_throw(void);
/* A run that fails on purpose records this many more frames, which may be in a failure handler. */
enum { HANDLER_FRAMES = 8 };

/* crash.c */
void crash_prepare(void);
void crash_on_signal(int signal, siginfo_t *info, void *context);
void crash_on_access(uintptr_t address, size_t size);
void crash_on_long_copy(uintptr_t to, uintptr_t from, size_t size);
void crash_on_error(void);
void crash_on_longjmp(void);
void crash_on_exit(void);
void crash_reset(void);

/* server.c */
NORETURN void serve(ucontext_t *context);
NORETURN void end_run(enum event event, long status);
bool is_stop_request(int signal, const siginfo_t *info);
bool accept_stop(const ucontext_t *context);
NORETURN void fail(const char *what, long error);
long must(long result, const char *what);
void stream_prepare(void);
/* Probes call stream_flush with every register live, so it keeps off the vector registers. */
#define INTEGER_ONLY __attribute__((target("general-regs-only")))
INTEGER_ONLY __attribute__((no_caller_saved_registers, force_align_arg_pointer))
void stream_flush(void);

/* rounds.c */
INTEGER_ONLY __attribute__((no_caller_saved_registers, force_align_arg_pointer))
void rounds_on_overdraft(void);
enum round_trap { TRAP_OTHER, TRAP_ENDS_RUN, TRAP_PASSED };
enum round_trap rounds_on_trap(ucontext_t *context);
void rounds_reset(void);

/* driver.c */
void driver_clear_dead_stack(void);
extern struct range target_input; /* The input that a fuzz target is working on, or zeros. */

/* signals.c */
struct action {
  void *handler;
  unsigned long flags;
  void *restorer;
  uint64_t mask;
};
void signals_prepare(void);
void signals_handle(int signal, void (*handler)(int, siginfo_t *, void *));
bool signals_emulate(const struct call *call, ucontext_t *context, long *result);
void signals_mark_changed(int signal);
void signals_save(void);
bool signals_restore(void);

/* handlers.c */
void handlers_prepare(void);
bool handlers_ignore(int signal);
bool handlers_catch(int signal);
void handlers_call(int signal, siginfo_t *info, void *context);
void handlers_save(void);
void handlers_restore(void);

/* descriptors.c */
extern int first_free_descriptor;
/* The server starts before the program has a descriptor of MAX_SAVED or above. */
enum { MAX_SAVED = 128, FIRST_OWN_DESCRIPTOR = 512 };
void descriptors_save(bool keep_copies);
bool descriptors_emulate(const struct call *call, long *result);
bool descriptors_restore(void);
void descriptors_rewind(void);
void descriptors_reset_shared(void);

/* mappings.c */
enum region { REGION_OTHER, REGION_WRITABLE, REGION_RESERVED };
void mappings_save(void);
enum region mappings_region(struct range range);
struct range mappings_next_closed(uintptr_t from);
bool mappings_is_hint(long advice);
bool mappings_emulate(const struct call *call, long *result);
void mappings_drop(void);
void mappings_close_windows(void);

/* pages.c */
void pages_prepare(void);
void pages_attach(long parent);
void pages_ignore_faults(long count);
long pages_faults(void);
bool pages_find_written(void);
void pages_clear(struct range window);
bool pages_restore(void);

/* snapshot.c */
void snapshot_take(void);
bool snapshot_protect(bool read_only);
void snapshot_on_call(const struct call *call, ucontext_t *context);
void snapshot_discard(long call);
bool snapshot_restore(void);

#pragma GCC visibility pop
