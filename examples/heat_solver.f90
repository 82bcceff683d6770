! Solves the heat equation on a periodic square, a strip on each MPI rank, and meanwhile trains a
! surrogate that leaps four time steps at once. Then it lets the surrogate run by itself.
!
! Usage: mpirun -n 4 heat_solver examples/graphs/heat_surrogate.pbtxt [LEAPS]
! If it is killed, the same command goes on from the last checkpoint in heat_run/. It writes
! heat_surrogate.safetensors.
program heat_solver
  use, intrinsic :: iso_fortran_env, only: output_unit, real64
  use mpi_f08
  use graphrun
  implicit none
  ! A leap's result depends on the cells that lie within `leap` of it.
  integer, parameter :: n = 48, leap = 4
  real(real64), parameter :: diffusion = 0.2_real64
  type(graphrun_session) :: surrogate
  real(real64), allocatable :: u(:, :)
  character(len=4096) :: model, argument
  integer :: rank, ranks, strip, leaps, provided

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  strip = n/ranks
  if (strip*ranks /= n .or. strip < leap) error stop "run it on 1, 2, 3, 4, 6, 8 or 12 ranks"
  allocate (u(1 - leap:n + leap, 1 - leap:strip + leap), source=0.0_real64)
  call get_command_argument(1, model)
  call get_command_argument(2, argument)
  leaps = 2000
  if (argument /= "") read (argument, *) leaps

  call surrogate%open(model, "loss=mse optimizer=adam lr=0.003 schedule=cosine:2000steps &
                             &clip-norm=1 batch=128 reservoir=4096 run-dir=heat_run", MPI_COMM_WORLD)
  call solve_and_train()
  call surrogate%save_weights("heat_surrogate.safetensors")
  call try_surrogate()
  call surrogate%close()
  call MPI_Finalize()

contains

  ! Each leap is one training step, so the session's steps say where the solver stands.
  subroutine solve_and_train()
    real(real64), allocatable :: before(:, :), seen(:, :, :), change(:)
    integer :: step
    if (surrogate%steps() > 0) then
      call surrogate%restore("temperature", u)
      if (rank == 0) print "(a, i0)", "resuming after leap ", surrogate%steps()
    end if
    do step = int(surrogate%steps()) + 1, leaps
      if (mod(step, 10) == 1) call heat_a_spot(step)
      seen = patches()
      before = u(1:n, 1:strip)
      call solve_one_leap()
      change = reshape(u(1:n, 1:strip) - before, [n*strip])

      ! Neighbouring cells and leaps are alike, so the rows go through a reservoir.
      call surrogate%remember(seen, change)
      call surrogate%train_on_sample()
      if (mod(step, 200) /= 0 .and. step < leaps) cycle
      call surrogate%keep("temperature", u)
      call surrogate%checkpoint()
      if (rank == 0) print "(a, i0, a, es9.2)", "leap ", step, ": loss", surrogate%metric("loss")
      flush (output_unit)
    end do
  end subroutine

  ! From spots that it has not seen, beside the solver.
  subroutine try_surrogate()
    real(real64), allocatable :: start(:, :), solved(:, :), change(:)
    real(real64) :: squares(2)
    integer :: step
    u = 0
    call heat_a_spot(-1)
    call heat_a_spot(-2)
    allocate (start, source=u)
    do step = 1, 5
      call solve_one_leap()
    end do
    solved = u(1:n, 1:strip)
    u = start
    allocate (change(n*strip))
    do step = 1, 5
      call surrogate%run(patches(), change)
      u(1:n, 1:strip) = u(1:n, 1:strip) + reshape(change, [n, strip])
    end do
    squares = [sum((u(1:n, 1:strip) - solved)**2), sum((start(1:n, 1:strip) - solved)**2)]
    call MPI_Allreduce(MPI_IN_PLACE, squares, 2, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
    if (rank == 0) print "(a, f6.3)", "error of 5 leaps, relative to their change: ", &
      sqrt(squares(1)/squares(2))
  end subroutine

  ! Its place, width and sign follow from its number.
  subroutine heat_a_spot(number)
    integer, intent(in) :: number
    real(real64) :: draws(4), apart(2)
    integer :: i, j
    draws = modulo(number*sqrt([2.0_real64, 3.0_real64, 5.0_real64, 7.0_real64]), 1.0_real64)
    do j = 1, strip
      do i = 1, n
        apart = modulo([i, rank*strip + j] - n*draws(1:2), real(n, real64)) - n/2
        u(i, j) = u(i, j) + sign(1.0_real64, draws(3) - 0.5)*exp(-sum(apart**2)/(6 + 20*draws(4)))
      end do
    end do
  end subroutine

  subroutine solve_one_leap()
    integer :: step
    do step = 1, leap
      call fill_halo()
      u(1:n, 1:strip) = u(1:n, 1:strip) + diffusion*(u(0:n - 1, 1:strip) + u(2:n + 1, 1:strip) + &
                                     u(1:n, 0:strip - 1) + u(1:n, 2:strip + 1) - 4*u(1:n, 1:strip))
    end do
  end subroutine

  ! One for each cell. The batch is the last index.
  function patches()
    real(real64) :: patches(-leap:leap, -leap:leap, n*strip)
    integer :: i, j
    call fill_halo()
    do j = 1, strip
      do i = 1, n
        patches(:, :, i + n*(j - 1)) = u(i - leap:i + leap, j - leap:j + leap)
      end do
    end do
  end function

  subroutine fill_halo()
    integer :: below, above, cells
    below = modulo(rank - 1, ranks)
    above = modulo(rank + 1, ranks)
    cells = size(u, 1)*leap
    u(:0, :) = u(n - leap + 1:n, :)
    u(n + 1:, :) = u(1:leap, :)
    call MPI_Sendrecv(u(:, 1:leap), cells, MPI_DOUBLE_PRECISION, below, 0, u(:, strip + 1:), cells, &
                      MPI_DOUBLE_PRECISION, above, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    call MPI_Sendrecv(u(:, strip - leap + 1:strip), cells, MPI_DOUBLE_PRECISION, above, 0, u(:, :0), &
                      cells, MPI_DOUBLE_PRECISION, below, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  end subroutine

end program
