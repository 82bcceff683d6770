! As steps.cc, from Fortran.
program steps
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use graphrun
  implicit none
  type(graphrun_session) :: session
  character(len=4096) :: model
  real :: features(4, 8) = 0, labels(1, 8) = 0
  real(real64) :: loss, best = huge(best)
  integer(int64) :: start, finish, rate
  integer :: round, i

  call get_command_argument(1, model)
  call session%open(model, "devices=cpu:0 threads=1")
  do round = 1, 100
    call system_clock(start, rate)
    do i = 1, 200
      call session%train(features, labels)
      loss = session%metric("loss")
    end do
    call system_clock(finish)
    best = min(best, 1d6*(finish - start)/rate/200)
  end do
  print *, best
end program
