// Usage: fit_from_c MODEL OPTIONS FILE_TO_SAVE
#include <graphrun/c_api.h>
#include <stdio.h>

int main(int argc, char** argv) {
  graphrun_session* session = NULL;
  const int failed = argc != 4 || graphrun_open(argv[1], argv[2], &session) ||
                     graphrun_fit(session, NULL, 0, NULL) ||
                     graphrun_save_weights(session, argv[3]);
  if (failed) fprintf(stderr, "%s\n", graphrun_last_error());
  graphrun_close(session);
  return failed;
}
