"""`adapt`: load, fit the teacher, select the student, train, calibrate and write. `pipeline` calls the stages."""
