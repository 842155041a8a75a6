# Tenon on two hosts, under Kubeflow's MPI Operator. This has never been run.
# The image must add Open MPI, NCCL and an SSH server to Tenon's. Point a Service at the launcher's pod.
# An SSH session does not inherit its container's variables, so mpirun passes the token on.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: tenon}
spec:
  slotsPerWorker: 1
  runLauncherAsWorker: true  # mpirun and the first process share a pod
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: tenon
              image: YOUR-IMAGE
              command: [mpirun, --allow-run-as-root, -n, "2", -x, HF_TOKEN, tenon, serve,
                        meta-llama/Llama-3.1-70B-Instruct, -tp, "4", -pp, "2", --host, 0.0.0.0]
              envFrom: [{secretRef: {name: hf-token}}]
              readinessProbe: {httpGet: {path: /health, port: 8000}}
              resources: {limits: {nvidia.com/gpu: 4}}
    Worker:
      replicas: 1
      template:
        spec:
          containers:
            - name: tenon
              image: YOUR-IMAGE
              command: [/usr/sbin/sshd, -De]
              resources: {limits: {nvidia.com/gpu: 4}}
