/* The program in whose recorded run the fuzz target `question` evaluates expressions. */
struct node {
  struct node *next;
  char name[8];
  const char *text;
  int cells[2][3];
  union { long whole; short part; };
  unsigned flag : 3;
};

static struct node last = {.name = "last", .text = "text"};

int main(void) {
  int index = 1;
  struct node first = {.next = &last, .cells = {{1, 2, 3}}, .flag = 5}, *list = &first;
  return list->next->next->cells[index][index];
}
