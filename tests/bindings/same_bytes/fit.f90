! Usage: fit_from_fortran MODEL OPTIONS FILE_TO_SAVE
program fit
  use graphrun
  implicit none
  type(graphrun_session) :: session
  character(len=4096) :: arguments(3)
  integer :: i
  do i = 1, 3
    call get_command_argument(i, arguments(i))
  end do
  call session%open(arguments(1), arguments(2))
  call session%fit()
  call session%save_weights(arguments(3))
  call session%close()
end program
