// The comments are read as in names.c.
static volatile int sink;
__attribute__((noinline)) void hit() { sink = 1; }

enum class State { Idle, Busy };
struct Counted { long count; };
struct Sized { int size; };

class Queue : public Counted, public Sized {
 public:
  __attribute__((noinline)) int length() const { return size + sink; }
  void check(const int &limit);
  State state;
  Queue *next;
};

void Queue::check(const int &limit) {
  if (count == 3) hit();                // if this->count == 3
  if (next->size == 4) hit();           // if this->next->size == 4; through this->next
  if (state == State::Busy) hit();      // if this->state == Busy
  if (limit == 5) hit();                // if limit == 5
}

void by_reference(Queue &queue) {
  if (queue.size == 6) hit();           // if queue.size == 6
  if (queue.length() == 7) hit();       // if ~queue.length() == 7
}

__attribute__((noinline)) bool operator==(const Sized &a, const Sized &b) { return a.size == b.size; }

struct Pair { Sized first, second; };

void operators(Pair *pair) {
  if (pair->first == pair->second) hit();  // if ~pair->first == pair->second
}

int main() { return 0; }
