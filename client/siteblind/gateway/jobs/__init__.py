"""Decides which slides need a job, keeps the queue, and has each job scored and its reports delivered."""
