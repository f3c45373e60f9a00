// Marks a function that both the host and a GPU kernel may call.
#ifndef REPRISE_HOST_DEVICE_H_
#define REPRISE_HOST_DEVICE_H_

// Every GPU compiler defines the qualifiers before it reads a source file.
#ifdef __host__
#define REPRISE_HOST_DEVICE __host__ __device__
#else
#define REPRISE_HOST_DEVICE
#endif

#endif  // REPRISE_HOST_DEVICE_H_
