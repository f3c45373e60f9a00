# Every case runs with its ranks as threads, and unchanged as processes under mpirun.
reprise_add_test_program(reprise_comm_test collective_test.cc failure_test.cc graph_test.cc
                         group_test.cc)
target_link_libraries(reprise_comm_test PRIVATE reprise::comm)

# The trial of graphs is slow on a stand-in, has its own tests, and would run for each device.
set(environment REPRISE_STANDIN_DEVICES=4 REPRISE_GRAPH_TRIAL=off)
reprise_add_test(comm SUITE comm BACKENDS cpu standin cuda COMMAND reprise_comm_test
                 ENVIRONMENT ${environment} REPRISE_TEST_RANKS=3)
reprise_add_test(comm.one_rank SUITE comm BACKENDS standin_cuda cuda
                 COMMAND reprise_comm_test --gtest_filter=Collectives.*:Graphs.*
                 ENVIRONMENT ${environment} REPRISE_TEST_RANKS=1)
reprise_add_test(comm.staged SUITE comm BACKENDS standin_s80 cuda
                 COMMAND reprise_comm_test --gtest_filter=Collectives.*:Graphs.*
                 ENVIRONMENT ${environment} REPRISE_TEST_RANKS=2 REPRISE_TEST_STAGED=1)
if(REPRISE_MPIRUN)
  reprise_add_test(comm.mpi SUITE comm BACKENDS cpu standin_cuda cuda
                   COMMAND ${REPRISE_MPIRUN} 3 $<TARGET_FILE:reprise_comm_test> --gtest_brief=1
                           --gtest_filter=Collectives.*:Graphs.*:Groups.*
                   ENVIRONMENT ${environment} ${REPRISE_MPI_ENVIRONMENT})
endif()
