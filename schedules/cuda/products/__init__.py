"""Matrix products, convolution and attention, on tiles in shared memory."""
