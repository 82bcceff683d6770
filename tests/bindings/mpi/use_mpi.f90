! A communicator of `use mpi`, which is an integer. The heat solver has one of `use mpi_f08`.
program use_mpi
  use mpi
  use graphrun
  implicit none
  type(graphrun_session) :: session
  character(len=4096) :: model
  character(len=300) :: message
  real :: features(4, 3), wrong(5, 3), prices(3)
  double precision :: loss, weight
  integer :: rank, error, stat

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call get_command_argument(1, model)
  call random_number(features)
  wrong = 0
  prices = 100
  call session%open(model, comm=MPI_COMM_NULL, stat=stat)
  if (stat /= graphrun_input_error) error stop "MPI_COMM_NULL is taken"
  call session%open(model, "devices=cpu:0", MPI_COMM_WORLD)
  call session%train(wrong(:4 + rank/2, :), prices, stat, message)
  if (stat /= graphrun_input_error .or. index(message, "worker 2") == 0) error stop "no error"
  call session%train(features(:, :rank), prices(:rank))
  loss = session%metric("loss", weight)
  if (nint(weight) /= 0 + 1 + 2 .or. loss <= 0) error stop "not the rows of all"
  call session%close()
  call MPI_Finalize(error)
end program
