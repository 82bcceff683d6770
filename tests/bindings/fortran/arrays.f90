! The Fortran module on arrays of each kind and rank, however they lie in memory.
!
! Usage: fortran_arrays FOLDER_OF_MODELS [stop]
program arrays
  use, intrinsic :: iso_fortran_env
  use graphrun
  implicit none
  type :: particle
    real :: x, y
  end type
  type(graphrun_session) :: session
  character(len=4096) :: folder, mode
  character(len=300) :: message
  integer :: i, stat

  call get_command_argument(1, folder)
  call get_command_argument(2, mode)
  if (mode == "stop") call session%open("absent.pb")
  call check_kinds_and_ranks()
  call check_sections()
  call check_training()
  call check_errors()

contains

  subroutine expect(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (.not. holds) error stop what
  end subroutine

  ! The model of each rank gives twice its input.
  subroutine open_model(name, options)
    character(*), intent(in) :: name, options
    call session%open(trim(folder)//"/"//name//".pbtxt", "devices=cpu:0 "//options)
  end subroutine

  subroutine check_kinds_and_ranks()
    real(real32) :: a1(3), b1(3)
    real(real64) :: a2(2, 3)
    integer(int32) :: a3(3, 2, 4), b5(2, 1, 3, 2, 4)
    integer(int64) :: a4(2, 3, 2, 4), b2(2, 3)
    real(real64) :: a5(2, 1, 3, 2, 4), b3(3, 2, 4)
    real(real32) :: b4(2, 3, 2, 4)
    a1 = [1, 2, 3]
    a2 = reshape([(i, i=1, size(a2))], shape(a2))
    a3 = reshape([(i, i=1, size(a3))], shape(a3))
    a4 = reshape([(i, i=1, size(a4))], shape(a4))
    a5 = reshape([(i, i=1, size(a5))], shape(a5))
    call open_model("rank1", "")
    ! On the CPU a stream changes nothing.
    call session%set_stream(1_int64)
    call session%run(a1, b1)
    call open_model("rank2", "")
    call session%run(a2, b2)
    call open_model("rank3", "")
    call session%run(a3, b3)
    call open_model("rank4", "")
    call session%run(a4, b4)
    call open_model("rank5", "")
    call session%run(a5, b5)
    call expect(all(nint(b1 - 2*a1) == 0) .and. all(b2 == nint(2*a2)) .and. all(nint(b3) == 2*a3) &
                .and. all(nint(b4) == 2*a4) .and. all(b5 == nint(2*a5)), "kinds and ranks")
    call open_model("rank3", "")
    call session%run(a3(3:1:-1, :, 1:4:3), b3(:, :, 1:2))
    call expect(all(nint(b3(:, :, 1:2)) == 2*a3(3:1:-1, :, 1:4:3)), "sections of rank 3")
    call open_model("rank4", "")
    call session%run(a4(2:1:-1, :, :, :), b4)
    call expect(all(nint(b4) == 2*a4(2:1:-1, :, :, :)), "sections of rank 4")
    call open_model("rank5", "")
    b5 = 0
    call session%run(a5(:, :, :, 2:1:-1, 1:3:2), b5(:, :, :, :, 2:4:2))
    call expect(all(b5(:, :, :, :, 2:4:2) == nint(2*a5(:, :, :, 2:1:-1, 1:3:2))) &
                .and. all(b5(:, :, :, :, 1) == 0), "sections of rank 5")
  end subroutine

  subroutine check_sections()
    type(particle) :: particles(3)
    real, target :: lent(2, 3)
    real :: with_halo(0:3, 3), turned(3, 2)
    integer :: one(3), two(2, 3)
    particles = [particle(1, 2), particle(3, 4), particle(5, 6)]
    call open_model("rank1", "")
    call session%run(particles%y, one)
    call expect(all(one == [4, 8, 12]), "a component")
    with_halo = reshape([(i, i=1, 12)], [4, 3])
    call session%run(with_halo(1, :), one)
    call expect(all(one == [4, 12, 20]), "a row")
    call session%run(particles%x + 1, one)
    call expect(all(one == [4, 8, 12]), "an expression")

    call open_model("rank2", "")
    turned = reshape([(i, i=1, 6)], [3, 2])
    call session%run(with_halo(1:2, :), two)
    call expect(all(two == nint(2*with_halo(1:2, :))), "within a halo")
    call session%run(transpose(turned), two)
    call expect(all(two == nint(2*transpose(turned))), "a transpose")
    call session%run(with_halo(1:2, 2:1), two(:, 2:1))
    i = 0
    call session%run(with_halo(1:2, 3:i), two(:, 3:i))

    ! A copy would still have the zeros.
    lent = 0
    call session%feed("x", lent)
    lent = 21
    call session%run()
    call session%fetch("y", two)
    call expect(all(two == 42), "no copy")
  end subroutine

  ! The loss is 4(w - 3)**2 from w = 2, and a step halves the way to 3.
  subroutine check_training()
    real :: x(4) = [2, -2, 2, 2], state(2, 2), y(1)
    real(real64) :: weight
    call open_model("rank1", "loss=mse optimizer=sgd lr=0.0625 reservoir=8 run-dir='my run'")
    call session%evaluate(x, 3*x)
    call expect(abs(session%metric("loss", weight) - 4) < 1d-9, "evaluate")
    call expect(session%steps() == 0 .and. nint(weight) == 4, "no step")
    call session%train(x, nint(3*x))
    call session%fit(x, 3*x, "steps=2")
    call session%remember(x, 3*x)
    call session%keep("state", reshape(x, [2, 2]))
    call session%checkpoint()

    call open_model("rank1", "loss=mse optimizer=sgd lr=0.0625 reservoir=8 run-dir='my run'")
    call session%restore("state", state)
    call session%train_on_sample()
    call session%run([8.0], y)
    call expect(session%steps() == 3 .and. nint(state(2, 1)) == -2 .and. nint(y(1)) == 23, "resume")
    call session%evaluate_all(x, 3*x, "batch=3")
    call expect(abs(session%metric("loss") - 0.0625) < 1d-9, "evaluate_all")
  end subroutine

  subroutine check_errors()
    real, allocatable, target :: absent(:)
    real :: x(2, 3), wrong(3, 2)
    integer :: whole(2, 3)
    x = 0.25
    call open_model("rank2", "")
    message = "as it was"
    call session%run(x, wrong, stat, message)
    call expect(stat == graphrun_input_error .and. index(message, "[2,3]") > 0, "the output's shape")
    call session%run(transpose(x), wrong, stat, message)
    call expect(stat == graphrun_input_error .and. index(message, "C's order") > 0, "the shape")
    call session%run(x, whole, stat, message)
    call expect(stat == graphrun_input_error .and. index(message, "0.5") > 0, "the type")
    call session%fetch("z", x, stat, message)
    call expect(stat == graphrun_input_error .and. index(message, "'z'") > 0, "the name")
    call session%feed("x", absent)
    call session%run(stat)
    call expect(stat == graphrun_input_error, "an array that is not allocated")
    message = "as it was"
    call session%run(4*x, whole, stat, message)
    call expect(stat == graphrun_ok .and. message == "as it was" .and. all(whole == 2), "going on")
    call session%close()
    call session%train(x, x, stat, message)
    call expect(stat == graphrun_input_error .and. index(message, "session") > 0, "a closed session")
  end subroutine

end program
