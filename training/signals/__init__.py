"""Learning the gains of the signals, on events that the network has not learned from."""
