"""Reads OpenSim's .osim files, with no need of OpenSim."""
