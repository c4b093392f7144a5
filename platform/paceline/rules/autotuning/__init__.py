"""cudnn.benchmark: on, where each new shape has to be timed again; or off, where one timing would serve for all."""
