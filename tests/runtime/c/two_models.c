/* Two linked artifacts and a third that is opened, all at once and on one pool. They multiply by 2, 3 and 5. */
#include <dlfcn.h>
#include <string.h>

#include "expect.h"
#include "first.h"
#include "second.h"

static float x[FIRST_INPUT_0_ELEMENTS], y[SECOND_OUTPUT_0_ELEMENTS];

int main(int count, char **arguments) {
  EXPECT(count == 2);
  void *library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL), *symbol = dlsym(library, "tvm_ops_get_model");
  const tvm_ops_model *(*get_third)(void);
  memcpy(&get_third, &symbol, sizeof symbol);
  const tvm_ops_model *models[] = {first_get_model(), second_get_model(), get_third()};
  const float factors[] = {2, 3, 5};
  tvm_ops_context *contexts[3];
  tvm_ops_options options = {sizeof options, 2, models[0]->pool, NULL};
  tvm_ops_buffer buffers[] = {{x, FIRST_INPUT_0_BYTES}, {y, SECOND_OUTPUT_0_BYTES}};

  for (int index = 0; index < FIRST_INPUT_0_ELEMENTS; index++) x[index] = index;
  for (int which = 0; which < 3; which++) {
    EXPECT(!models[which]->create(&options, &contexts[which]));
    EXPECT(!models[which]->prepare(contexts[which], &models[which]->input(0)->shape, 1));
  }
  for (int turn = 0; turn < 6; turn++) {
    EXPECT(!models[turn % 3]->invoke(contexts[turn % 3], buffers, 2));
    for (int index = 0; index < FIRST_INPUT_0_ELEMENTS; index++) EXPECT(y[index] == factors[turn % 3] * x[index]);
  }
  EXPECT(models[0]->invoke(contexts[1], buffers, 2) == TVM_OPS_BAD_CALL);
  EXPECT(strstr(models[0]->error(contexts[1]), "another model"));
  for (int which = 0; which < 3; which++) models[which]->destroy(contexts[which]);
  dlclose(library);
  fputs(FIRST_INPUT_0_NAME, stdout);
  return strcmp(FIRST_INPUT_0_NAME, models[0]->input(0)->name);
}
